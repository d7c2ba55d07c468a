# DeepXplore's rule for the 135 features of PDFrate: objects can only be added to a document, its metadata can
# be edited, and all else stays. Each feature keeps to the range that the seeds show.
version: 1
constraints:
  - features:
      rules:
        - {match: "*", may: stay}
        - type: integer
          may: increase
          match: [
            count_acroform, count_acroform_obs, count_action, count_action_obs, count_box_a4,
            count_box_legal, count_box_letter, count_box_other, count_box_overlap, count_endobj,
            count_endstream, count_eof, count_font, count_font_obs, count_image_large, count_image_med,
            count_image_small, count_image_xlarge, count_image_xsmall, count_javascript,
            count_javascript_obs, count_js, count_js_obs, count_obj, count_objstm, count_objstm_obs,
            count_page, count_page_obs, count_startxref, count_stream, count_trailer, count_xref, size,
          ]
        - type: integer
          may: change
          match: [
            author_dot, author_lc, author_num, author_oth, author_uc, createdate_ts, createdate_tz,
            creator_dot, creator_lc, creator_num, creator_oth, creator_uc, keywords_dot, keywords_lc,
            keywords_num, keywords_oth, keywords_uc, moddate_ts, moddate_tz, producer_dot, producer_lc,
            producer_num, producer_oth, producer_uc, subject_dot, subject_lc, subject_num, subject_oth,
            subject_uc, title_dot, title_lc, title_num, title_oth, title_uc, version,
          ]
